"""Each module has `run(runner)`, and `add_arguments(parser)` if it takes some of its own."""
