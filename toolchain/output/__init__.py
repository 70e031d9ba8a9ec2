"""What a build leaves behind, and the ways to read, check and compare it."""
