#pragma once
#include <cstdlib>
#include <string>
inline long long knob(const char* name, long long otherwise) {
  const char* text = std::getenv((std::string("KNOB_") + name).c_str());
  return text ? std::atoll(text) : otherwise;
}
