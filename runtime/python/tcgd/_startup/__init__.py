"""What every Python process below the launcher loads. It imports next to nothing, and never torch."""
