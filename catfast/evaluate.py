"""python -m catfast.evaluate"""

from catfast.commands import app, evaluate

if __name__ == "__main__":
    app.run(evaluate.evaluate)
