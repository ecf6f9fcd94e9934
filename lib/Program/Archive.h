// A plain binary encoding: numbers as they lie in memory, containers after their length.
//
// A struct takes part through an overload of `fields`, which serves both directions.
#pragma once

#include "acc/Support/Error.h"

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

namespace acc::program {

template <typename T>
concept Number = std::is_arithmetic_v<T> || std::is_enum_v<T>;

class Encoder {
public:
  template <typename... Values>
  void operator()(const Values &...values) {
    (put(values), ...);
  }

  const std::string &bytes() const { return encoded; }

private:
  template <typename T>
  void put(const T &value) {
    if constexpr (Number<T>)
      encoded.append(reinterpret_cast<const char *>(&value), sizeof value);
    else
      fields(*this, const_cast<T &>(value)); // An encoder only reads them.
  }
  template <typename Container>
  void putAll(const Container &values) {
    put(uint64_t{values.size()});
    for (const auto &value : values)
      put(value);
  }
  void put(const std::string &letters) { putAll(letters); }
  template <typename T>
  void put(const std::vector<T> &values) {
    putAll(values);
  }
  template <typename Key, typename T>
  void put(const std::map<Key, T> &entries) {
    putAll(entries);
  }
  template <typename First, typename Second>
  void put(const std::pair<First, Second> &pair) {
    (*this)(pair.first, pair.second);
  }
  template <typename T>
  void put(const std::optional<T> &value) {
    put(value.has_value());
    if (value)
      put(*value);
  }
  template <typename... Kinds>
  void put(const std::variant<Kinds...> &value) {
    put(static_cast<uint8_t>(value.index()));
    std::visit([this](const auto &held) { this->put(held); }, value);
  }

  std::string encoded;
};

class Decoder {
public:
  /// Bytes that run out or make no sense throw an InputError that says `complaint`.
  Decoder(std::string_view bytes, std::string complaint)
      : rest(bytes), complaint(std::move(complaint)) {}

  template <typename... Values>
  void operator()(Values &...values) {
    (get(values), ...);
  }

  std::string_view remaining() const { return rest; }

  void require(bool condition) const {
    if (!condition)
      throw InputError(complaint);
  }

private:
  template <typename T>
  T next() {
    T value{};
    get(value);
    return value;
  }
  template <typename T>
  void get(T &value) {
    if constexpr (Number<T>) {
      require(rest.size() >= sizeof value);
      rest.copy(reinterpret_cast<char *>(&value), sizeof value);
      rest.remove_prefix(sizeof value);
    } else {
      fields(*this, value);
    }
  }
  /// Grows element by element, so that a false length cannot claim memory.
  template <typename Container, typename Element = typename Container::value_type>
  void getAll(Container &values) {
    values.clear();
    for (auto left = next<uint64_t>(); left > 0; --left)
      values.insert(values.end(), next<Element>());
  }
  void get(bool &value) { value = next<uint8_t>() != 0; }
  void get(std::string &letters) { getAll(letters); }
  template <typename T>
  void get(std::vector<T> &values) {
    getAll(values);
  }
  template <typename Key, typename T>
  void get(std::map<Key, T> &entries) {
    getAll<std::map<Key, T>, std::pair<Key, T>>(entries);
  }
  template <typename First, typename Second>
  void get(std::pair<First, Second> &pair) {
    (*this)(pair.first, pair.second);
  }
  template <typename T>
  void get(std::optional<T> &value) {
    if (next<bool>())
      value = next<T>();
  }
  template <typename... Kinds>
  void get(std::variant<Kinds...> &value) {
    auto index = next<uint8_t>();
    require(index < sizeof...(Kinds));
    uint8_t candidate = 0;
    ((candidate++ == index ? void(value = next<Kinds>()) : void()), ...);
  }

  std::string_view rest;
  std::string complaint;
};

} // namespace acc::program
