"""Requests to the compiler and to the ranks. include/acc/Program/Requests.h has them all."""
