"""Breaks nodes, connections and servers while jobs run, and checks the jobs' own ledger."""
