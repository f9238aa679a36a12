"""The contents of files, stored by digest, and the listings that make folders of them."""
