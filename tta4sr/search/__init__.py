"""The sweep: which policies to try, on which users, and how to blend them."""
