"""`attention`: its arguments, their checks, and the program for each variant."""
