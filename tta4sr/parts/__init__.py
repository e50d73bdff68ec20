"""The parts that a policy is made of: views of a history, tables of the model, and evidence."""
