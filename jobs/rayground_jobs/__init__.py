"""The jobs. Each is a command of `rayground`, and a plain function in the module of the same name."""
