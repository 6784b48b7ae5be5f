"""What the event types share whose items summarise an entity's records over hours."""
