"""Writing a procedure as code, prose and cases."""
