"""Models from the Hugging Face Hub: one module for each task."""
