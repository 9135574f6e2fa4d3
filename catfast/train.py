"""python -m catfast.train"""

from catfast.commands import app, train

if __name__ == "__main__":
    app.run(train.train)
