"""What the compiled stages ask for: changes of lock, attempts to acquire, and steering of the front end."""
