"""Every private name of LangGraph and LangChain that Stepwell uses.

`names` imports them, and `compatibility` says what we assume of each. The other modules give them
to the rest of Stepwell in its own terms. Importing any of these changes nothing in the libraries.
"""
