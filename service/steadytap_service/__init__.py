"""The Steadytap server: sessions, their store, the wire protocol and the live page."""
