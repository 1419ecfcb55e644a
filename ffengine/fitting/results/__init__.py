"""What a fit or a score gives back."""
