"""A policy: its text, the rules that it is judged under, and policy.json."""
