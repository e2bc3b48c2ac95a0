/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/accents.h"

namespace moshi {
namespace {

struct Accent {
  char32_t mark;
  int order; // Unicode's combining class
  std::u32string_view pairs; // each letter, and then that letter with the mark
};

// From the canonical decompositions of Unicode 14, which can never change.
// clang-format off
constexpr Accent kAccents[] = {
    {0x300, 230, U"AÀEÈIÌOÒUÙaàeèiìoòuùÜǛüǜNǸnǹЕЀИЍеѐиѝĒḔēḕŌṐōṑWẀwẁÂẦâầĂẰăằÊỀêềÔỒôồ"
     U"ƠỜơờƯỪưừYỲyỳἀἂἁἃἈἊἉἋἐἒἑἓἘἚἙἛἠἢἡἣἨἪἩἫἰἲἱἳἸἺἹἻὀὂὁὃὈὊὉὋὐὒὑὓὙὛὠὢὡὣὨὪ"
     U"ὩὫαὰεὲηὴιὶοὸυὺωὼΑᾺΕῈΗῊ᾿῍ϊῒΙῚ῾῝ϋῢΥῪ¨῭ΟῸΩῺ"},
    {0x301, 230, U"AÁEÉIÍOÓUÚYÝaáeéiíoóuúyýCĆcćLĹlĺNŃnńRŔrŕSŚsśZŹzźÜǗüǘGǴgǵÅǺåǻÆǼæǽ"
     U"ØǾøǿ¨΅ΑΆΕΈΗΉΙΊΟΌΥΎΩΏϊΐαάεέηήιίϋΰοόυύωώϒϓГЃКЌгѓкќÇḈçḉĒḖēḗÏḮïḯKḰkḱ"
     U"MḾmḿÕṌõṍŌṒōṓPṔpṕŨṸũṹWẂwẃÂẤâấĂẮăắÊẾêếÔỐôốƠỚơớƯỨưứἀἄἁἅἈἌἉἍἐἔἑἕἘἜἙἝ"
     U"ἠἤἡἥἨἬἩἭἰἴἱἵἸἼἹἽὀὄὁὅὈὌὉὍὐὔὑὕὙὝὠὤὡὥὨὬὩὭ᾿῎῾῞"},
    {0x302, 230, U"AÂEÊIÎOÔUÛaâeêiîoôuûCĈcĉGĜgĝHĤhĥJĴjĵSŜsŝWŴwŵYŶyŷZẐzẑẠẬạậẸỆẹệỌỘọộ"},
    {0x303, 230, U"AÃNÑOÕaãnñoõIĨiĩUŨuũVṼvṽÂẪâẫĂẴăẵEẼeẽÊỄêễÔỖôỗƠỠơỡƯỮưữYỸyỹ"},
    {0x304, 230, U"AĀaāEĒeēIĪiīOŌoōUŪuūÜǕüǖÄǞäǟȦǠȧǡÆǢæǣǪǬǫǭÖȪöȫÕȬõȭȮȰȯȱYȲyȳИӢиӣУӮуӯ"
     U"GḠgḡḶḸḷḹṚṜṛṝαᾱΑᾹιῑΙῙυῡΥῩ"},
    {0x306, 230, U"AĂaăEĔeĕGĞgğIĬiĭOŎoŏUŬuŭУЎИЙийуўЖӁжӂАӐаӑЕӖеӗȨḜȩḝẠẶạặαᾰΑᾸιῐΙῘυῠΥῨ"},
    {0x307, 230, U"CĊcċEĖeėGĠgġIİZŻzżAȦaȧOȮoȯBḂbḃDḊdḋFḞfḟHḢhḣMṀmṁNṄnṅPṖpṗRṘrṙSṠsṡŚṤ"
     U"śṥŠṦšṧṢṨṣṩTṪtṫWẆwẇXẊxẋYẎyẏſẛ"},
    {0x308, 230, U"AÄEËIÏOÖUÜaäeëiïoöuüyÿYŸΙΪΥΫιϊυϋϒϔЕЁІЇеёіїАӒаӓӘӚәӛЖӜжӝЗӞзӟИӤиӥОӦ"
     U"оӧӨӪөӫЭӬэӭУӰуӱЧӴчӵЫӸыӹHḦhḧÕṎõṏŪṺūṻWẄwẅXẌxẍtẗ"},
    {0x309, 230, U"AẢaảÂẨâẩĂẲăẳEẺeẻÊỂêểIỈiỉOỎoỏÔỔôổƠỞơởUỦuủƯỬưửYỶyỷ"},
    {0x30A, 230, U"AÅaåUŮuůwẘyẙ"},
    {0x30B, 230, U"OŐoőUŰuűУӲуӳ"},
    {0x30C, 230, U"CČcčDĎdďEĚeěLĽlľNŇnňRŘrřSŠsšTŤtťZŽzžAǍaǎIǏiǐOǑoǒUǓuǔÜǙüǚGǦgǧKǨkǩ"
     U"ƷǮʒǯjǰHȞhȟ"},
    {0x30F, 230, U"AȀaȁEȄeȅIȈiȉOȌoȍRȐrȑUȔuȕѴѶѵѷ"},
    {0x311, 230, U"AȂaȃEȆeȇIȊiȋOȎoȏRȒrȓUȖuȗ"},
    {0x313, 230, U"αἀΑἈεἐΕἘηἠΗἨιἰΙἸοὀΟὈυὐωὠΩὨρῤ"},
    {0x314, 230, U"αἁΑἉεἑΕἙηἡΗἩιἱΙἹοὁΟὉυὑΥὙωὡΩὩρῥΡῬ"},
    {0x31B, 216, U"OƠoơUƯuư"},
    {0x323, 220, U"BḄbḅDḌdḍHḤhḥKḲkḳLḶlḷMṂmṃNṆnṇRṚrṛSṢsṣTṬtṭVṾvṿWẈwẉZẒzẓAẠaạEẸeẹIỊiị"
     U"OỌoọƠỢơợUỤuụƯỰưựYỴyỵ"},
    {0x324, 220, U"UṲuṳ"},
    {0x325, 220, U"AḀaḁ"},
    {0x326, 220, U"SȘsșTȚtț"},
    {0x327, 202, U"CÇcçGĢgģKĶkķLĻlļNŅnņRŖrŗSŞsşTŢtţEȨeȩDḐdḑHḨhḩ"},
    {0x328, 202, U"AĄaąEĘeęIĮiįUŲuųOǪoǫ"},
    {0x32D, 220, U"DḒdḓEḘeḙLḼlḽNṊnṋTṰtṱUṶuṷ"},
    {0x32E, 220, U"HḪhḫ"},
    {0x330, 220, U"EḚeḛIḬiḭUṴuṵ"},
    {0x331, 220, U"BḆbḇDḎdḏKḴkḵLḺlḻNṈnṉRṞrṟTṮtṯZẔzẕhẖ"},
    {0x342, 230, U"ἀἆἁἇἈἎἉἏἠἦἡἧἨἮἩἯἰἶἱἷἸἾἹἿὐὖὑὗὙὟὠὦὡὧὨὮὩὯαᾶ¨῁ηῆ᾿῏ιῖϊῗ῾῟υῦϋῧωῶ"},
    {0x345, 240, U"ἀᾀἁᾁἂᾂἃᾃἄᾄἅᾅἆᾆἇᾇἈᾈἉᾉἊᾊἋᾋἌᾌἍᾍἎᾎἏᾏἠᾐἡᾑἢᾒἣᾓἤᾔἥᾕἦᾖἧᾗἨᾘἩᾙἪᾚἫᾛἬᾜἭᾝἮᾞἯᾟ"
     U"ὠᾠὡᾡὢᾢὣᾣὤᾤὥᾥὦᾦὧᾧὨᾨὩᾩὪᾪὫᾫὬᾬὭᾭὮᾮὯᾯὰᾲαᾳάᾴᾶᾷΑᾼὴῂηῃήῄῆῇΗῌὼῲωῳώῴῶῷΩῼ"},
    {0x3099, 8, U"かがきぎくぐけげこごさざしじすずせぜそぞただちぢつづてでとどはば"
     U"ひびふぶへべほぼうゔゝゞカガキギクグケゲコゴサザシジスズセゼソゾ"
     U"タダチヂツヅテデトドハバヒビフブヘベホボウヴワヷヰヸヱヹヲヺヽヾ"},
    {0x309A, 8, U"はぱひぴふぷへぺほぽハパヒピフプヘペホポ"},
};
// clang-format on

const Accent& accent(char32_t mark) {
  static constexpr Accent kNone = {};
  for (const Accent& each : kAccents) {
    if (each.mark == mark) {
      return each;
    }
  }
  return kNone;
}

/// Appends a letter and its marks apart, with the marks in Unicode's order.
void append_apart(std::u32string& text, char32_t code) {
  for (const Accent& each : kAccents) {
    for (size_t i = 0; i < each.pairs.size(); i += 2) {
      if (each.pairs[i + 1] == code) {
        append_apart(text, each.pairs[i]);
        return append_apart(text, each.mark);
      }
    }
  }
  const int order = accent(code).order;
  size_t at = text.size();
  while (order > 0 && at > 0 && accent(text[at - 1]).order > order) {
    --at;
  }
  text.insert(at, 1, code);
}

/// The one character for both, or 0.
char32_t joined(char32_t letter, char32_t next) {
  // Hangul's syllables are numbered by their 19 starts, 21 vowels and 28 ends.
  const char32_t start = letter - 0x1100, syllable = letter - 0xAC00;
  const char32_t vowel = next - 0x1161, end = next - 0x11A7;
  if (start < 19 && vowel < 21) {
    return 0xAC00 + (start * 21 + vowel) * 28;
  }
  if (syllable < 19 * 21 * 28 && syllable % 28 == 0 && end > 0 && end < 28) {
    return letter + end;
  }
  const std::u32string_view pairs = accent(next).pairs;
  for (size_t i = 0; i < pairs.size(); i += 2) {
    if (pairs[i] == letter) {
      return pairs[i + 1];
    }
  }
  return 0;
}

char32_t take_utf8(std::string_view& text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const int more = (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0);
  char32_t code = more > 0 ? lead & (0x3F >> more) : lead;
  for (const char byte : text.substr(1, more)) {
    code = code << 6 | (byte & 0x3F);
  }
  text.remove_prefix(1 + more);
  return code;
}

void append_utf8(std::string& text, char32_t code) {
  constexpr char32_t kLeads[] = {0, 0xC0, 0xE0, 0xF0};
  int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text += static_cast<char>(kLeads[more] | code >> 6 * more);
  while (more-- > 0) {
    text += static_cast<char>(0x80 | (code >> 6 * more & 0x3F));
  }
}

} // namespace

std::string join_accents(std::string_view text) {
  std::u32string apart, together;
  while (!text.empty()) {
    append_apart(apart, take_utf8(text));
  }
  size_t letter = 0; // in `together`
  for (const char32_t code : apart) {
    const int order = accent(code).order;
    // A mark that stayed apart keeps back the later ones of its own order.
    const bool reaches = !together.empty() &&
        (letter + 1 == together.size() ||
         accent(together.back()).order < order);
    if (const char32_t both = reaches ? joined(together[letter], code) : 0) {
      together[letter] = both;
    } else {
      letter = order == 0 ? together.size() : letter;
      together += code;
    }
  }
  std::string result;
  for (const char32_t code : together) {
    append_utf8(result, code);
  }
  return result;
}

} // namespace moshi
