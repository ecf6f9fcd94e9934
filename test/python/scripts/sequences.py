"""A tagger on packed rows, a decoder that fills a tensor step by step, and a mixture of experts."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import rnn

torch.manual_seed(0)
words, lengths = torch.randint(1, 11, (5, 4)), torch.tensor([3, 4, 1, 2, 4])
words[torch.arange(4) >= lengths[:, None]] = 0


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 4, padding_idx=0)
        self.lstm = nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True)
        self.tag = nn.Linear(6, 11)

    def forward(self, words):
        packed = rnn.pack_padded_sequence(self.embed(words), lengths, True, enforce_sorted=False)
        states, (last, _) = self.lstm(packed)
        scores = self.tag(rnn.pad_packed_sequence(states, batch_first=True)[0])
        return F.cross_entropy(scores[words != 0], words[words != 0]) + last.square().mean()


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.cell, self.out = nn.Embedding(11, 4), nn.GRUCell(4, 4), nn.Linear(4, 11)
        self.out.weight = self.embed.weight
        self.attend = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0)

    def forward(self, words):
        memory = self.attend(self.embed(words.T), src_key_padding_mask=words == 0)
        outputs, state, word = torch.zeros(3, len(words), 11), memory[0], words[:, 0]
        for step in range(3):
            state = self.cell(self.embed(word), state)
            outputs[step] += self.out(state)
            word = outputs[step].argmax(1)
        return F.cross_entropy(outputs.permute(1, 2, 0), words[:, 1:], ignore_index=0)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.gate = nn.EmbeddingBag(11, 4), nn.Linear(4, 2)
        self.experts = nn.ModuleList(nn.Linear(4, 11) for _ in range(2))

    def forward(self, words):
        x = self.embed(words[words != 0], lengths.cumsum(0) - lengths)
        chance, chosen = self.gate(x).softmax(-1).max(-1)
        scores = torch.zeros(len(x), 11)
        for number, expert in enumerate(self.experts):
            if (rows := chosen == number).any():
                scores[rows] = expert(x[rows]) * chance[rows, None]
        return F.cross_entropy(scores, words[:, 0])


class Pooler(nn.Module):
    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True)
        self.embed, self.encoder = nn.Embedding(11, 4), nn.TransformerEncoder(layer, 1)

    def forward(self, words):
        return self.encoder(self.embed(words), src_key_padding_mask=words == 0)[..., 0].mean()


for kind in (Tagger, Decoder, Experts, Pooler):
    model = kind()
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    for _ in range(2):
        optimizer.zero_grad()
        loss = model(words)
        loss.backward()
        optimizer.step()
        print(f"{kind.__name__} {loss:.5f}")
    with torch.inference_mode():
        print(f"evaluated {model.eval()(words):.5f}")
