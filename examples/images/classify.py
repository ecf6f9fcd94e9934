"""An ordinary PyTorch script. A ResNet-18 learns to sort pictures.

It takes a folder with a subfolder of pictures for each class. Without one, it draws shapes.
"""

import argparse
import random
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch.utils.data import DataLoader, random_split
from torchvision import datasets, models, transforms

SIDE = 32


def draw_shapes(folder: Path) -> None:
    choose = random.Random(0).randint
    for name, corners in {"triangle": 3, "square": 4, "disc": 30}.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(400):
            picture = Image.new("RGB", (SIDE, SIDE))
            circle = choose(12, 20), choose(12, 20), choose(8, 12)
            colour = choose(80, 255), choose(80, 255), choose(80, 255)
            ImageDraw.Draw(picture).regular_polygon(circle, corners, choose(0, 90), colour)
            picture.save(folder / name / f"{number}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--epochs", type=int, default=6)
    args = parser.parse_args()
    if not args.folder:
        draw_shapes(Path("shapes"))

    torch.manual_seed(0)
    prepare = transforms.Compose([transforms.Resize((SIDE, SIDE)), transforms.ToTensor()])
    pictures = datasets.ImageFolder(args.folder or "shapes", prepare)
    training, test = random_split(pictures, [0.8, 0.2])
    batches = DataLoader(training, batch_size=32, shuffle=True, drop_last=True)
    model = models.resnet18(num_classes=len(pictures.classes))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, args.epochs * len(batches))
    for epoch in range(1, args.epochs + 1):
        model.train()
        for images, labels in batches:
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        model.eval()
        with torch.no_grad():
            right = sum((model(x).argmax(1) == y).sum().item() for x, y in DataLoader(test, 80))
        print(f"epoch {epoch}: accuracy {right / len(test):.1%}")
    torch.save(model.state_dict(), "classifier.pt")


if __name__ == "__main__":
    main()
