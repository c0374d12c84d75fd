"""What analyses return and runs store: plain tables that need no model."""
