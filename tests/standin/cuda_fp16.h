// What a kernel needs of it is in fibres.h, which every source gets.
