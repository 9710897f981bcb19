"""Which change makes a failing set of requirements succeed?"""
