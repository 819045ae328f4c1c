"""`POST /ag-ui`, which serves a team to a front end that speaks the AG-UI protocol.

run_input    reads a request
thread       folds the log into the messages that a client may hold
planning     says which commands a request amounts to, or refuses it whole
translator   turns the events of those commands into the protocol's events
endpoint     does the I/O between them
"""
