"""What is known of each artifact, the state that follows from it, and where both are kept."""
