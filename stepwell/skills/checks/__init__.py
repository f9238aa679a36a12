"""`stepwell skills check`: faults and hints, found before publishing."""
