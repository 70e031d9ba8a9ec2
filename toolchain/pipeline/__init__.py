"""The commands as plain functions: locking, planning, running stages and judging files."""
