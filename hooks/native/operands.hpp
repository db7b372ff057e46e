// Finds a call's tensors, and describes them for the ring. _ops.py writes the same JSON.
#pragma once

#include <ATen/core/ivalue.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <string_view>

namespace flightrec {

// The first few tensors of an argument, and how many there are in all.
struct Tensors {
    const at::Tensor *first[MOST_SHAPES] = {};
    int64_t count = 0;

    // Takes a tensor, a list of them, or a list of lists. A list can be as long as the job is wide, so none is copied.
    void add(const c10::IValue &value) {
        if (value.isTensor()) {
            if (count < MOST_SHAPES) {
                first[count] = &value.toTensor();
            }
            count++;
        } else if (value.isList()) {
            for (const c10::IValue &item : value.toListRef()) {
                add(item);
            }
        }
    }
};

// Writes a JSON array of as many leading fields as fit into OPERANDS_BYTES.
class OperandsWriter {
  public:
    explicit OperandsWriter(char *text) : text_(text) {}

    // Starts the array with the fields that every call has.
    void write_tensors(std::string_view dtype, const Tensors &inputs, const Tensors &outputs) {
        put("[\"");
        put(dtype);
        put("\"");
        end_field();
        write_count(inputs);
        write_count(outputs);
        write_shapes(inputs);
        write_shapes(outputs);
    }

    void write_splits(const c10::IValue &splits) {
        put(",[");
        const char *separator = "";
        for (const c10::IValue &size : splits.toListRef()) {
            if (is_full_) {
                break;
            }
            put(separator);
            put(size.toInt());
            separator = ",";
        }
        put("]");
        end_field();
    }

    // Drops a field that did not fit, and ends the array. With no field at all, the text stays empty.
    void finish() {
        std::memset(text_ + whole_fields_size_, 0, OPERANDS_BYTES - whole_fields_size_);
        if (whole_fields_size_ > 0) {
            text_[whole_fields_size_] = ']';
        }
    }

  private:
    static constexpr size_t MOST_DIGITS = 24;

    void write_count(const Tensors &tensors) {
        put(",");
        put(tensors.count);
        end_field();
    }

    void write_shapes(const Tensors &tensors) {
        put(",[");
        int64_t shape_count = std::min<int64_t>(tensors.count, MOST_SHAPES);
        for (int64_t index = 0; index < shape_count; index++) {
            put(index == 0 ? "[" : ",[");
            put_sizes(*tensors.first[index]);
            put("]");
        }
        put("]");
        end_field();
    }

    void put_sizes(const at::Tensor &tensor) {
        const char *separator = "";
        for (int64_t size : tensor.sizes()) {
            put(separator);
            put(size);
            separator = ",";
        }
    }

    void put(std::string_view piece) {
        // The last byte is kept for the closing bracket.
        if (is_full_ || size_ + piece.size() >= OPERANDS_BYTES) {
            is_full_ = true;
            return;
        }
        std::memcpy(text_ + size_, piece.data(), piece.size());
        size_ += piece.size();
    }

    void put(int64_t number) {
        char digits[MOST_DIGITS];
        char *end = std::to_chars(digits, digits + sizeof digits, number).ptr;
        put(std::string_view(digits, end - digits));
    }

    void end_field() {
        if (!is_full_) {
            whole_fields_size_ = size_;
        }
    }

    char *text_;
    size_t size_ = 0;
    size_t whole_fields_size_ = 0;
    bool is_full_ = false;
};

}  // namespace flightrec
