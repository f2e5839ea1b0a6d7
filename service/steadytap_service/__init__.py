"""The Steadytap server: routes, sessions, their store, batch jobs and the live page."""
