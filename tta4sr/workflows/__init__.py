"""What each command does, step by step.

torch, Ray, MLflow and Polars take seconds to import, so these modules import them only inside
functions, after the inputs are checked. `--help` and mistakes then answer at once.
"""
