from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["scirl", "scirl.*"]), "scirl.recipes", "scirl.recipes.preset"])
