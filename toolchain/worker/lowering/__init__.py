"""From exported methods and a plan to the bytes of a file."""
