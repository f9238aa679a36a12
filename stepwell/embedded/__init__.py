"""Starting, stopping and backing up the services that run under `settings.home`.

Every keeper process imports this package, so it loads only the standard library.
"""
