"""The stages. Each module has `run(job, context)`, which returns the stage's result."""
