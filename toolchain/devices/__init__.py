"""From an output to an Android app, and to a check on a device."""
