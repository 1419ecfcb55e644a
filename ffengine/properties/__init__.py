"""Numbers that a user would publish. ``check`` prints them, a fit takes them as targets, and its anchor holds them."""
