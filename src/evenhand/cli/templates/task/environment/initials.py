import sys

print("".join(word[0] for word in sys.stdin.read().split(" ")))
