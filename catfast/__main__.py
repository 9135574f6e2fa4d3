"""The catfast command."""

from catfast.commands import app, evaluate, model, predict, train


def main() -> None:
    summary = "Train and use classifiers that answer yes or no, for photos and tables."
    app.run(train.train, predict.predict, evaluate.evaluate, model.export, model.info, help=summary)


if __name__ == "__main__":
    main()
