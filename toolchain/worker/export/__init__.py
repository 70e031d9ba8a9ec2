"""From a module to methods that are pure functions, and the checks that they are faithful."""
