"""The program that holds an Inspect task. It may run in another environment, so it imports nothing else of Evenhand's.

It and `process.py` exchange lines of JSON. It is told which task to build, and answers with a description and the
samples, or with `refused`. Then, for each unit:

    run  ->  started, solved;  score  ->  ended

`stop` ends a solver early, and `drop` gives the unit up. `ended` may come at any point.
"""
