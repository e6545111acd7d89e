// Opens a RocksDB database for transactions, with the options that it is given, and obeys a command on each line:
//   put|merge KEY VALUE, delete KEY, range FROM END, flush, compact
//   begin|prepare|commit|rollback NAME, and `in NAME put KEY VALUE`
// It answers each with the last sequence number. A merge appends its operand, after a comma.
#include <rocksdb/convenience.h>
#include <rocksdb/merge_operator.h>
#include <rocksdb/utilities/transaction_db.h>

#include <iostream>
#include <sstream>

using namespace rocksdb;

static void require(const Status& status) {
    if (!status.ok()) {
        std::cerr << status.ToString() << std::endl;
        exit(1);
    }
}

static Status obey(TransactionDB* db, std::istringstream words) {
    std::string command, first, second;
    words >> command >> first >> second;
    if (command == "put") return db->Put({}, first, second);
    if (command == "merge") return db->Merge({}, first, second);
    if (command == "delete") return db->Delete({}, first);
    if (command == "range") return db->GetRootDB()->DeleteRange({}, db->DefaultColumnFamily(), first, second);
    if (command == "flush") return db->Flush({});
    if (command == "compact") return db->CompactRange({}, nullptr, nullptr);
    if (command == "begin") return db->BeginTransaction({})->SetName(first);
    Transaction* transaction = db->GetTransactionByName(first);
    if (command == "prepare") return transaction->Prepare();
    if (command == "commit") return transaction->Commit();
    if (command == "rollback") return transaction->Rollback();
    words >> first >> second;
    return transaction->Put(first, second);
}

int main(int, char** arguments) {
    Options options;
    require(GetOptionsFromString(ConfigOptions(), options, std::string("merge_operator=stringappend;") + arguments[2], &options));
    options.create_if_missing = true;
    TransactionDB* db;
    require(TransactionDB::Open(options, {}, arguments[1], &db));
    for (std::string line; std::cout << db->GetLatestSequenceNumber() << std::endl && std::getline(std::cin, line);) {
        require(obey(db, std::istringstream(line)));
    }
    _Exit(0);
}
