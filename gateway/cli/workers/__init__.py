"""`toolway serve --workers`: replicas on one machine, behind one port."""
