"""Device code that all operations share. Importing a module here imports the DSL."""
