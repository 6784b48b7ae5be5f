"""Process events. Each format gives raw events, which `resolution` completes."""
