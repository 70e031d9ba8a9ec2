"""The four stages. Each module has `run(job, context)`, and returns its JSON result."""
