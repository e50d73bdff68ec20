"""Records runs in MLflow. This is the only package that imports it."""
