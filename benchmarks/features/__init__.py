"""Every feature as users call it, cold and warm, on a small and a large input, beside a baseline."""
