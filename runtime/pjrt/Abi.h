// The part of PJRT's C interface that acc calls, as of version 0.81. It only ever grows at the ends
// of its structs and of its table, and each struct states its size, so newer plugins take these.
#pragma once

#include <cstddef>
#include <cstdint>

namespace acc::runtime::pjrt::abi {

/// The first with the look-up in a job's store that does not block.
inline constexpr int oldestMinorVersion = 61;

struct Error;
struct Event;
struct Client;
struct Device;
struct Description;
struct Executable;
struct Buffer;

struct Header {
  size_t size = 0;
  void *extensions = nullptr;
};

template <typename T>
struct List {
  const T *data = nullptr;
  size_t size = 0;
};
using Text = List<char>;

/// The functions follow it, in the order of each call's `number`.
struct Api {
  Header header, versionHeader;
  int major = 0, minor = 0;
};

enum class Code : int { Ok = 0, NotFound = 5, ResourceExhausted = 8, Unavailable = 14 };
enum class Type : int { Bool = 1, I32 = 4, I64 = 5, F16 = 10, F32 = 11, F64 = 12, BF16 = 13 };

struct Option {
  enum class Kind : int { Text = 0, Integer = 1, Real = 3, Flag = 4 };

  Header header{sizeof(Option)};
  Text name;
  Kind kind = Kind::Integer;
  union {
    const char *text;
    int64_t integer;
    float real;
    bool flag;
  } value{};
  size_t count = 1;
};

using MakeError = Error *(*)(Code, const char *, size_t);

struct Get {
  Header header;
  Text key;
  int milliseconds = 0;
  MakeError *makeError = nullptr;
  void *context = nullptr;
  Text value;
  void (*release)(char *) = nullptr;
};

struct Find {
  Header header;
  Text key;
  MakeError *makeError = nullptr;
  void *context = nullptr;
  Text value;
  void (*release)(char *) = nullptr;
};

struct Put {
  Header header;
  Text key, value;
  MakeError *makeError = nullptr;
  void *context = nullptr;
};

struct Program {
  Header header{sizeof(Program)};
  Text code, format;
};

struct Layout {
  Header header{sizeof(Layout)}, tiledHeader{sizeof(Layout) - sizeof(Header) - sizeof(size_t)};
  List<int64_t> minorToMajor;
  const void *tiles = nullptr, *tileRanks = nullptr;
  size_t tileCount = 0;
  int isStrided = 0;
};

struct ExecuteOptions {
  Header header{sizeof(ExecuteOptions)};
  void *sendCallbacks = nullptr, *receiveCallbacks = nullptr;
  size_t sends = 0, receives = 0;
  /// Equal on all machines.
  int launch = 0;
  List<int64_t> undonated;
  void *context = nullptr;
  const char *location = nullptr;
  size_t tasks = 0;
  void *taskNumbers = nullptr, *incarnations = nullptr;
};

// The arguments of each call. What the plugin fills in has a name like any other.

template <int Number, typename Handle>
struct Destroy {
  static constexpr int number = Number;
  Header header;
  Handle *handle = nullptr;
};
using DestroyError = Destroy<0, Error>;
using DestroyEvent = Destroy<5, Event>;
using DestroyExecutable = Destroy<50, Executable>;
using DestroyBuffer = Destroy<58, Buffer>;
using DestroyClient = Destroy<11, Client>;

template <int Number, typename Subject, typename Answer>
struct Query {
  static constexpr int number = Number;
  Header header;
  Subject *subject = nullptr;
  Answer answer{};
};
using MessageOf = Query<1, Error, Text>;
using CodeOf = Query<2, Error, Code>;
using PlatformOf = Query<12, Client, Text>;
using AllDevicesOf = Query<15, Client, List<Device *>>;
using OwnDevicesOf = Query<16, Client, List<Device *>>;
using IdOf = Query<23, Description, int>;
using DescriptionOf = Query<29, Device, Description *>;

struct Initialise {
  static constexpr int number = 3;
  Header header;
};

struct Await {
  static constexpr int number = 8;
  Header header;
  Event *event = nullptr;
};

struct CreateClient {
  static constexpr int number = 10;
  Header header;
  List<Option> options;
  Error *(*get)(Get *) = nullptr;
  void *getContext = nullptr;
  Error *(*put)(Put *) = nullptr;
  void *putContext = nullptr;
  Client *client = nullptr;
  Error *(*find)(Find *) = nullptr;
  void *findContext = nullptr;
};

struct Compile {
  static constexpr int number = 20;
  Header header;
  Client *client = nullptr;
  const Program *program = nullptr;
  Text options;
  Executable *executable = nullptr;
};

struct Upload {
  static constexpr int number = 22;
  Header header;
  Client *client = nullptr;
  const void *data = nullptr;
  Type type = Type::F32;
  List<int64_t> shape, strides;
  /// With 0, the data is free again when the call returns.
  int semantics = 0;
  Device *device = nullptr;
  void *memory = nullptr;
  Layout *layout = nullptr;
  Event *done = nullptr;
  Buffer *buffer = nullptr;
};

struct Execute {
  static constexpr int number = 55;
  Header header;
  Executable *executable = nullptr;
  ExecuteOptions *options = nullptr;
  Buffer **const *arguments = nullptr;
  size_t devices = 0, argumentCount = 0;
  Buffer **const *results = nullptr;
  Event **done = nullptr;
  Device *onlyDevice = nullptr;
};

struct Download {
  static constexpr int number = 70;
  Header header;
  Buffer *buffer = nullptr;
  Layout *layout = nullptr;
  void *data = nullptr;
  size_t bytes = 0;
  Event *done = nullptr;
};

} // namespace acc::runtime::pjrt::abi
