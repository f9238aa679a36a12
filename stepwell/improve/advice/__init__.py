"""`stepwell advise`: which mechanism a problem needs, and what each would cost."""
