"""What long runs share."""
