"""python -m catfast.predict"""

from catfast.commands import app, predict

if __name__ == "__main__":
    app.run(predict.predict)
