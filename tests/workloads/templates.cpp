// Keeps a C++ compiler busy with templates: cc1plus -quiet -O1 templates.cpp -o /dev/null
#include <algorithm>
#include <functional>
#include <map>
#include <regex>
#include <sstream>
#include <string>
#include <tuple>
#include <unordered_map>
#include <variant>
#include <vector>

template <int N> struct Key {
    int value;
    bool operator<(const Key &other) const { return value < other.value; }
};

template <int N> std::size_t fill(const std::string &text) {
    std::map<Key<N>, std::vector<std::variant<int, std::string, Key<N>>>> table;
    table[{N}].emplace_back(text);
    std::vector<Key<N>> keys(N + 1);
    std::sort(keys.begin(), keys.end());
    if constexpr (N == 0)
        return std::regex_match(text, std::regex("a+b*"));
    else
        return table.size() + fill<N - 1>(text);
}

int main(int, char **argv) { return static_cast<int>(fill<8>(argv[0])); }
